"""Figures show the numbers of their results."""

import numpy as np
import pytest

import metavmc
from metavmc.errors import ConflictError
from metavmc.plots.results import plot_curves

RING = {"type": "maxcut", "n": 5, "edges": [[i, (i + 1) % 5] for i in range(5)]}
NOT_TEX = "_$\\nothing$"


def charts(result):
    figure = metavmc.plot(result)
    assert figure._repr_png_().startswith(b"\x89PNG")
    return figure, {axes.get_title(): axes for axes in figure.axes}


def test_an_answer_shows_its_bound_and_its_labelled_solution():
    labels = [NOT_TEX, "b", "c", "d", "e"]
    result = metavmc.run({"kind": "fine_tune", "problems": [RING | {"labels": labels}], "steps": 2})
    curves, cells = charts(result)[1].values()
    assert {line.get_label(): line.get_ydata()[-1] for line in curves.lines}["Bound"] == 4
    assert np.ptp(curves.get_ylim()) > 1e-4
    assert cells.images[0].get_array().compressed().tolist() == result.problems[0].solution.tolist()
    assert [text.get_text() for text in cells.texts] == labels


def test_temperatures_are_sorted_and_failures_are_marked():
    too_few = {"chains": 2, "draws": 100, "effort": 0.01}
    result = metavmc.run({"kind": "sample", "problem": RING, "betas": [1, 0.5], **too_few})
    figure, found = charts(result)
    assert figure.get_suptitle().startswith("Not converged at 2 of 2")
    crosses = found["Energy against temperature"].lines[-1]
    assert crosses.get_xydata().tolist() == [[t.beta, t.energy.mean] for t in result.temperatures[::-1]]
    levels = [line.get_ydata()[0] for line in found["Time correlation"].lines if line.get_ls() == "--"]
    assert levels == [t.overlap.mean for t in result.temperatures[::-1]]


@pytest.mark.parametrize(("fields", "peak"), [([0] * 6, 2), ([1] * 6, 1)])
def test_the_overlaps_density_has_no_false_dip_at_zero(fields, peak):
    problem = {"type": "ising", "n": 6, "couplings": [[0, 1, 1]], "fields": fields}
    _, found = charts(metavmc.run({"kind": "sample", "problem": problem, "betas": [0], "seed": 1}))
    density, edges, _ = found["Overlap distribution"].patches[0].get_data()
    assert density @ np.diff(edges) == pytest.approx(1)
    assert density.max() == pytest.approx(peak * (20 / 64) / (2 / 6), rel=0.05)  # The binomial's middle.


def test_several_answers_keep_the_legend_off_the_data():
    result = metavmc.run({"kind": "fine_tune", "problems": [RING, RING], "steps": 2})
    curves, values = charts(result)[1].values()
    assert "only its first part" in " ".join(curves.texts[-1].get_text().split())
    assert not values.get_legend().get_window_extent().overlaps(values.get_window_extent())


def test_a_wavefunctions_draws_have_no_beta():
    tuned = metavmc.run({"kind": "fine_tune", "problems": [RING], "steps": 1, "initialization": "random"})
    _, found = charts(metavmc.run({"kind": "sample", "state": {"job_id": tuned.job_id}, "draws": 100}))
    assert all(axes.has_data() for axes in found.values())


def test_a_study_is_drawn_from_its_result_under_the_users_labels():
    starts = [{"label": "=1+1"}, {"label": NOT_TEX, "initialization": "builtin"}]
    study = {"kind": "study", "ensemble": {"type": "sk", "n": 6}, "starts": starts, "count": 2, "steps": 2}
    figure, found = charts(result := metavmc.run(study))
    (axes,) = found.values()
    assert [line.get_ydata()[2] for line in axes.lines] == [row.scores[2].mean for row in result.table]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["=1+1", NOT_TEX]
    assert {row.sense for row in result.table} == {"max"}


def test_no_curves_give_an_error_and_no_empty_figure():
    with pytest.raises(ConflictError, match="nothing to plot"):
        plot_curves({})
