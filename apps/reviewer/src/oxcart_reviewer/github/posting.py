"""Posts a review, and finds one that was posted before."""

from oxcart_reviewer import diff
from oxcart_reviewer.change import File, PullRequest, Review
from oxcart_reviewer.github.client import GitHub
from oxcart_reviewer.github.markdown import marker, review_request

# Missing the earlier review would mean posting twice, so this search goes much further than others.
MOST_PAGES = 1_000


async def find_review(github: GitHub, pull: PullRequest) -> str | None:
    """The address of this service's review of the commit, if there is one."""
    async for review in github.items(pull.repository, f"/pulls/{pull.number}/reviews", MOST_PAGES):
        if (review.get("body") or "").startswith(marker(pull.head)):
            # Anyone can copy the marker, and must not escape a review by it.
            author = review.get("user") or {}
            login = await github.auth.login()
            if author.get("login") == login if login else author.get("type") == "Bot":
                return str(review["html_url"])
    return None


async def post_review(github: GitHub, pull: PullRequest, review: Review, files: list[File]) -> str:
    """Post once, and return the review's address."""
    where = ("POST", pull.repository, f"/pulls/{pull.number}/reviews")
    request = review_request(review, pull.head, diff.commentable(files))
    response = await github.request(*where, [422] if request["comments"] else [], json=request)
    if response.status_code == 422:
        # One refused comment rejects the whole review, and GitHub does not say which.
        response = await github.request(*where, json=review_request(review, pull.head, places=()))
    return str(response.json()["html_url"])
