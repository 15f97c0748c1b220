"""A page says what is true, also of large, stuck and mended work."""

from playwright.sync_api import expect

from oxcart import Batch, Pipeline, current_job
from oxcart.web.dashboard.members import members_of
from tests.web.dashboard.operator import confirm, expect_notice, press
from tests.web.dashboard.shop import drain


def test_a_large_batch_follows_its_redriven_and_deleted_jobs(page, shop):
    flow = Batch([*(shop.echo.call() for _ in range(55)), *[shop.charge.call()] * 2]).enqueue()
    drain(shop)
    mended, deleted = shop.admin.jobs(state="dead")
    shop.admin.redrive_with(mended.id, {"order": 1})
    drain(shop)
    page.goto(f"/flows/{flow.id}")
    expect(page.locator(f"[data-row='{mended.id}'] .state")).to_have_text("done")
    expect(page.get_by_role("button", name="Redrive 1 dead job")).to_be_visible()

    shop.admin.purge()
    page.reload()
    expect(page.locator(f"[data-row='{deleted.id}'] .state")).to_have_text("deleted")
    expect(page.get_by_role("button", name="Redrive")).to_have_count(0)


def test_a_pipeline_shows_what_it_is_stuck_on_and_its_sixth_step(page, shop):
    @shop.app.task(name="shop.hand_on")
    def hand_on() -> str:
        current_job().then(shop.mail.call())
        return ""

    stuck = Pipeline(hand_on.call(), shop.echo).enqueue()
    long = Pipeline(shop.echo.call(), *[shop.echo] * 4, shop.fail).enqueue()
    drain(shop)
    page.goto(f"/flows/{stuck.id}")
    expect(page.locator(".node.ready")).to_contain_text("shop.mail")
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(f"/flows/{long.id}")
        expect(page.locator(".node.dead")).to_be_in_viewport(ratio=1)


def test_steps_that_end_while_a_flows_page_is_read_are_shown(shop):
    flow = Pipeline(shop.echo.call("hi"), shop.echo).enqueue()
    read_first = shop.admin.flow(flow.id)
    drain(shop)
    assert [member.state for member in members_of(shop.admin, read_first)] == ["done", "done"]


def test_a_batch_whose_callback_died_has_not_succeeded(page, shop):
    flow = Batch([shop.echo.call()], on_success=shop.fail.call("no ink")).enqueue()
    drain(shop)
    for path in ("/flows", f"/flows/{flow.id}"):
        page.goto(path)
        expect(page.locator("main .state").first).to_have_text("callback died")
    expect(page.locator("main .alert")).to_contain_text("RuntimeError: no ink")
    expect(page.locator("main")).not_to_contain_text("Succeeded")


def test_the_overview_shows_the_late_queue_healths_errors_and_messages(page, shop):
    shop.fail.enqueue("out of ink")
    drain(shop)
    for n in range(13):
        shop.app.enqueue_many([shop.echo.using(queue=f"deep-{n}", delay=3600).call()] * 2)
    shop.echo.using(queue="late").enqueue()
    page.goto("/")
    expect(page.locator("[data-row=late]")).to_be_visible()
    expect(page.locator(".cause-line")).to_contain_text("out of ink")
    first_error = next(check for check in shop.admin.doctor() if check.level == "error")
    expect(page.locator(".alert.dead").first).to_contain_text(first_error.message, ignore_case=True)


def test_a_skipped_run_is_not_called_started_and_a_phone_sees_a_failed_one(visit, shop):
    shop.admin.create_schedule("lone", shop.fail.call(), cron="0 0 29 2 *", overlap="skip")
    page = visit(shop.app, viewport={"width": 375, "height": 700}, locale="en-US")
    shop.admin.run_schedule("lone")
    page.goto("/schedules/lone")
    press(page, "Run now")
    expect_notice(page, "No run was started")
    drain(shop)
    shop.admin.run_schedule("lone")
    drain(shop)
    page.goto("/schedules")
    expect(page.locator("[data-row=lone] .state.dead")).to_be_in_viewport(ratio=1)
    expect(page.locator("[data-row=lone]").get_by_text("Feb 2")).to_be_visible()
    page.goto("/schedules/lone")
    press(page, "Delete")
    expect(page.locator("#confirm")).to_contain_text("3 runs")
    confirm(page, "Delete the schedule lone?")


def test_an_ambiguous_task_keeps_the_filters(page, shop):
    shop.app.task(name="other.echo")(lambda: None)
    page.goto("/jobs?task=echo&error=Timeout")
    expect(page.locator("#refusal")).to_contain_text("could be other.echo or shop.echo")
    expect(page.get_by_label("Error type")).to_have_value("Timeout")


def test_a_list_is_in_order_of_time_and_pages_both_ways(visit, clocked_shop):
    shop, clock = clocked_shop
    ids = []
    for n in range(110):
        ids.append(shop.echo.using(queue=f"{'long' * 20}-{n % 3}").enqueue().id)
        clock.now += 1
    page = visit(shop.app)
    page.goto("/jobs?state=ready")
    for link, start in [("Next", 50), ("Next", 100), ("Previous", 50), ("Previous", 0)]:
        page.get_by_role("link", name=f"{link} page").click()
        expect(page.locator("tbody .id")).to_have_text(ids[start : start + 50])

    page.goto("/queues")
    expect(page.get_by_role("button", name="Pause", exact=True).last).to_be_in_viewport(ratio=1)
