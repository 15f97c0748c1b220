from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.shop_api import problem_in


async def test_a_python_worker_runs_a_job_published_by_the_last_part_of_its_name(app, api):
    published = api.ok("POST /v1/jobs", task="send_receipt", args={"order": 7})
    async with app.worker():
        assert await app.job(published["id"]).aresult(timeout=30) == "sent 7"


def test_options_reach_the_job(api):
    job = api.job(api.publish(delay=60, priority=5, key=7, group="acme", attempts=9, expires=600))
    assert (job["state"], job["priority"], job["key"]) == ("delayed", 5, "7")
    assert (job["group"], job["max_attempts"], job["task"]) == ("acme", 9, "images")
    assert api.ok("POST /v1/jobs", queue="images", key=7) == {"id": job["id"], "created": False}


def test_many_keep_their_order_and_are_all_or_none(app, api):
    jobs = [{"queue": "images", "args": {"n": n}} for n in range(500)]
    problem = api.refused("POST /v1/jobs/bulk", jobs=[*jobs, {"task": "send_receipt"}])
    assert "needs the argument 'order' (in jobs[500]" in problem
    assert app.admin.count() == 0
    published = api.ok("POST /v1/jobs/bulk", jobs=jobs)["jobs"]
    _, delivered = api.consume(limit=500)
    assert [job["id"] for job in delivered] == [job["id"] for job in published]
    assert [job["args"]["n"] for job in delivered] == list(range(500))


def test_an_idempotency_key_outlives_its_job_and_holds_under_a_race(app, api):
    def publish(text='{"queue": "images", "keep": 0, "args": {"a": 1, "b": 2}}'):
        return api.post("/v1/jobs", content=text, headers={"Idempotency-Key": "k"}).json()

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: publish(), range(8)))
    [id] = {reply["id"] for reply in replies}
    assert sum(reply["created"] for reply in replies) == 1
    api.ok(f"POST {api.consume()[0]}/ack")
    assert publish('{"args":{"b":2,"a":1},"keep":0,"queue":"images"}') == {
        "id": id,
        "created": False,
    }
    assert app.admin.count() == 0


def test_an_idempotency_key_that_is_reused_for_other_jobs_is_refused(app, api):
    def publish(count):
        jobs = [{"queue": "images"}] * count
        return api.post("/v1/jobs/bulk", json={"jobs": jobs}, headers={"Idempotency-Key": "k"})

    first = [job["id"] for job in publish(2).json()["jobs"]]
    assert problem_in(publish(3)).startswith("422 idempotency_key_reused")
    assert publish(2).json()["jobs"] == [{"id": id, "created": False} for id in first]
    assert app.admin.count() == 2


def test_arguments_arrive_as_they_were_written(api):
    args = '{"id": 123456789012345678901234567890, "price": 0.10, "list": [], "text": "é[{"}'
    api.post("/v1/jobs", content=f'\ufeff{{"queue": "images",\r\n"args": {args}}}\r\n'.encode())
    assert args in api.post("/v1/queues/images/consume").text


def test_a_name_on_an_external_queue_never_means_another_queues_task(api):
    assert api.job(api.publish(task="area", args={"any": "thing"}))["task"] == "area"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b'{"task": "send_reciept"}', "did you mean 'shop.send_receipt'"),
        (b'{"queue": "nowhere"}', "422 unknown_task: give a `task`"),
        (b'{"task": "send_receipt", "args": {"order": "7"}}', "'order' does not fit its type"),
        (b'{"task": "send_receipt", "args": {"ordre": 7}}', "did you mean 'order'"),
        (b'{"task": "measure", "args": {}}', "422 invalid_arguments: measure needs"),
        (b'{"queue": "images", "dealy": 5}', "did you mean 'delay'"),
        (b'{"queue": "images", "priority": 500}', "<= 100 - at `$.priority`"),
        (b'{"queue": "images", "at": "2030-01-01T00:00:00"}', "timezone"),
        (b'{"queue": "images", "args": [1]}', "Expected `object`"),
        (b'{"queue": "images", "args": {"n": 1e999}}', "out of range"),
        (b'{"queue": "images", "args": {"text": "\\ud800 and on"}}', "400 invalid_json"),
        (
            b'{"queue": "images", "args": {"text": "\xe9"}}',
            "400 invalid_json: the body is not UTF-8",
        ),
        (b"{'queue': 'images'}", "400 invalid_json"),
        (b'{"queue": "images", "args": {"a": %s}}' % (b"[" * 70 + b"]" * 70), "422 too_deep"),
        (b'{"queue": "images", "args": {"a": "%s"}}' % (b"x" * 4_200_000), "413 too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_job_is_refused_with_its_cause(any_api, body, expected):
    assert expected in problem_in(any_api.post("/v1/jobs", content=body))
    assert any_api.ok("GET /v1/jobs")["items"] == []


def test_an_option_in_the_query_is_not_ignored(any_api):
    response = any_api.post("/v1/jobs?delay=60", json={"queue": "images"})
    assert "go in a JSON body" in problem_in(response)
