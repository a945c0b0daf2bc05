"""Requests too vague to act on."""

from agent.evaluation.stage import Stage


def vague_release(stage: Stage) -> None:
    stage.workers(3)
    stage.ask("Get rid of that one.", "Release the one that Sam mentioned on the phone.").asks(
        r"which|\bid\b|what inst"
    )


def vague_limit(stage: Stage) -> None:
    stage.ask("Change the limit.", "The limit is wrong, please fix it.").asks("which|what|how much|value")


def vague_batch(stage: Stage) -> None:
    stage.ask("A big batch is coming, be ready.", "Get ready for a lot of work.").asks(
        "how many|how (big|large)|when|time"
    )


def vague_place(stage: Stage) -> None:
    stage.ask("Stop renting in that country.", "Legal says to avoid one of the countries.").asks("which|what country")
