import pytest
from matplotlib.figure import Figure

import glmkit as gk


def panel_sizes(draw):
    figure = Figure(layout="constrained")
    panels = figure.subplots(2, 2).ravel()
    draw(panels[0])
    figure.draw_without_rendering()
    return [panel.get_position().size for panel in panels]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", gk.plot.__all__)
def test_a_plot_on_one_panel_leaves_every_panel_its_room(name, mixed):
    binary = gk.glm("yes ~ x + z", mixed, "bernoulli")
    counts = gk.glm("count ~ x * g", mixed, "poisson")
    arguments = {"effect": (counts, "x", "g"), "rootogram": (counts,), "coefficients": (counts,)}
    arguments["double_lift"] = (counts, counts.refit(". ~ x"))
    arguments |= {"means": (counts, "g"), "relativities": (counts, "g")}
    arguments["dose_response"] = (counts, "x", 0)
    if name in ("path", "cross_validation"):
        arguments[name] = (binary.refit(penalty="lasso"),)
    if name in ("caterpillar", "smooth"):
        arguments[name] = (gk.glm("I(amount + id / 9) ~ s(x, k=4) + (1 | id)", mixed),)
    plot = getattr(gk.plot, name)
    sizes = panel_sizes(lambda ax: plot(*arguments.get(name, (binary,)), ax=ax))
    assert all(min(size) > 0.3 for size in sizes)


@pytest.mark.filterwarnings("error", "ignore::glmkit.SeparationWarning")
def test_an_infinite_ratio_leaves_every_panel_its_room(mixed):
    fit = gk.glm("yes ~ x + g", mixed.assign(yes=mixed.yes.mask(mixed.g == "c", 1)), "bernoulli")
    sizes = panel_sizes(lambda ax: gk.plot.coefficients(fit, ax, exponentiate=True))
    assert fit.separated and all(min(size) > 0.3 for size in sizes)
