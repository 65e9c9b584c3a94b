"""The psychophysical tasks and their registry. This package does not import PsychoPy.

To add a task:

1. Subclass `tasks.base.Task` in a new module and implement `build_patches`, as `tasks.letters`
   does. A task that shows a Gabor needs only an instance of `tasks.gratings.GratingTask`.
2. Add the instance to `TASK_REGISTRY` below.

Protocols (`[task] kind`), the presenter, Builder, simulations and reports read the registry.
"""

from ado_psychopy.tasks import gratings, letters
from ado_psychopy.tasks.base import Task

# Every built-in task by `Task.name`, in the order in which Builder and error messages list them.
TASK_REGISTRY: dict[str, Task] = {
    task.name: task
    for task in (
        gratings.SPATIAL_4AFC,
        gratings.SPATIAL_2AFC,
        gratings.TEMPORAL_2AFC,
        gratings.ORIENTATION_2AFC,
        gratings.ORIENTATION_4AFC,
        letters.LETTER_IDENTIFICATION,
        gratings.YES_NO_DETECTION,
    )
}
