"""Telling identical problems from a disorder average, by comparing the problems themselves."""

from collections.abc import Iterable, Mapping

from metavmc.spec.problems import Problem, pack_problem, problem_id


def digest(problem: Problem) -> str:
    return problem_id(pack_problem(problem))


def are_identical(digests: Mapping[int, str], numbers: Iterable[int]) -> bool:
    """Whether these are several copies of one problem. Old checkpoints have no digests, and give False."""
    found = [digests.get(number) for number in numbers]
    return len(found) > 1 and len(set(found)) == 1 and found[0] is not None


def identical_ensemble_note(ensemble: str) -> str:
    return (
        f"The problems drawn from {ensemble} are identical, so none is unseen, and the errors are only "
        "the scatter between runs on one problem."
    )


def identical_note(first: int, count: int) -> str:
    return (
        f"Problems {first} to {first + count - 1} are identical, so their mean is no disorder average: "
        "its error is only the scatter between runs on one problem."
    )
