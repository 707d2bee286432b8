"""What differs between translation, language modelling and classification. The loop is the same."""

import glassgrad as gg
from glassgrad import UserError
from glassgrad.experiments.tasks.base import Task
from glassgrad.experiments.tasks.classification import Classification
from glassgrad.experiments.tasks.language import LanguageModelling
from glassgrad.experiments.tasks.translation import Translation

TASKS = (Translation, LanguageModelling, Classification)


def task_for(model_class: type[gg.Model]) -> type[Task]:
    """The task of a model, known by the job that it offers, so a plugin's model needs to declare nothing."""
    for task in TASKS:
        if hasattr(model_class, task.job):
            return task
    jobs = ", ".join(task.job for task in TASKS)
    raise UserError(f"{model_class.__name__} has none of the methods {jobs}, so no task fits it")
