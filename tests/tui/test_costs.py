import pytest

from tests.support.driving import driving
from tests.support.frameworks import ONERT, write_files


@pytest.fixture
def costs(tmp_path):
    return write_files(tmp_path, ONERT, "exec_time.json")


async def open_costs(app):
    screen = await app.press("2")
    return screen if "Time by size" in screen else await app.press("v")


async def test_a_typed_size_shows_each_backends_estimate(costs):
    async with driving(costs) as app:
        screen = await open_costs(app)
        assert "unsupported" in screen and "copy to ruy" in screen and "Estimate" not in screen
        await app.press("i")
        await app.type("67,072")
        lines = [line.split() for line in (await app.press("enter")).splitlines()]
        assert ["Conv2D", "cpu", "other", "670.0", "µs", "no"] in [line[:6] for line in lines]
        assert ["Conv2D", "ruy", "other", "356.0", "µs", "yes"] in [line[:6] for line in lines]


async def test_what_is_no_size_gets_a_message(costs):
    async with driving(costs) as app:
        await open_costs(app)
        await app.press("i")
        await app.type("big")
        assert "is not a size" in await app.press("enter")


async def test_enter_plots_an_operator_on_every_backend(costs):
    async with driving(costs) as app:
        await open_costs(app)
        screen = await app.press("j", "enter")
        assert "Conv2D · ● cpu · ◆ ruy" in screen
        assert (screen.count("●"), screen.count("◆")) == (1 + 3, 1 + 2)
