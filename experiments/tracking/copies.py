"""What a run, a trial and a sweep look like in MLflow. Each copy is found again by a tag, and only grows."""

import json
import shlex
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag
from mlflow.utils import mlflow_tags as tags

from glassgrad.experiments.pictures import loss_curves
from glassgrad.experiments.records import Row, flatten
from glassgrad.experiments.run_folder import RunFolder
from glassgrad.experiments.sweeps import ranking
from glassgrad.experiments.sweeps.folder import SweepFolder, Trial
from glassgrad.experiments.tracking.experiment import Experiment, milliseconds

NOT_METRICS = {"step", "time"}
NOT_PARAMS = {"run_dir", "tracking"}  # they would only stand among the differences between runs
CURVES = {"train_loss", "val_loss"}  # result.json has their last values too
SAMPLES = "samples.json"
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}


class RunCopy:
    """The MLflow `run` that mirrors a run folder. If the folder's run was resumed, it adds later steps."""

    def __init__(self, folder: RunFolder, experiment: Experiment, run: Run) -> None:
        self.folder, self.experiment = folder, experiment
        self.client, self.id = experiment.client, run.info.run_id
        self.has_params, self.copied_keys = bool(run.data.params), list(run.data.metrics)
        self.ending = run.info.status, run.info.end_time
        self.last_steps: dict[str, int] | None = None
        self.inode = self.offset = self.samples_offset = 0

    @classmethod
    def of(cls, folder: RunFolder) -> "RunCopy":
        """The copy of a run, which is under its sweep's if it is a trial."""
        trial, sweep = Trial(folder.path), SweepFolder(folder.path.resolve().parent)
        if trial.note.exists() and sweep.is_sweep():
            return SweepCopy(sweep).child(trial)
        name, origin, own = folder.read_config()["name"], folder.read_origin(), folder.path.name
        experiment = Experiment(name)
        title = own if own.startswith(name) else f"{name} {own}"
        return cls(folder, experiment, experiment.run(origin["id"], title, origin.get("began")))

    def copy(self) -> None:
        """Send what is new of a run in progress."""
        if self.ending[0] != "RUNNING":
            self.client.update_run(self.id, "RUNNING")
            self.ending = "RUNNING", None
        self._send_progress()

    def finish(self, status: str) -> None:
        """Send the rest, unless that was done: the result, the config and the pictures."""
        folder = self.folder
        files = [folder.config, folder.result, folder.report, *folder.path.glob("*.png")]
        files = list(filter(Path.exists, files))
        ended = max(milliseconds(path.stat().st_mtime) for path in (*files, *folder.path.glob("*.json*")))
        if self.ending == (status, ended):
            return
        self._send_progress()
        if folder.result.exists():
            result = {key: value for key, value in folder.read_result().items() if key not in CURVES}
            words = {key: value for key, value in result.items() if isinstance(value, str)}
            # At step 0, the dashboard compares a figure in a bar chart. The latest in time counts.
            figures = [Metric(key, value, ended, 0) for key, value in result.items() if key not in words]
            self.client.log_batch(self.id, figures)
            self.set_tags(words)
        for path in files:
            self.client.log_artifact(self.id, str(path))
        if rows := folder.metrics.rows():
            self.client.log_figure(self.id, loss_curves(rows), "loss.png")
        self.client.set_terminated(self.id, status, ended)
        self.ending = status, ended

    def set_tags(self, values: dict[str, str]) -> None:
        """Set several tags in one request."""
        self.client.log_batch(self.id, tags=[RunTag(*pair) for pair in values.items()])

    def _send_progress(self) -> None:
        if not self.folder.is_run():  # a trial that has not got that far
            return
        if not self.has_params:  # they cannot change; config.yaml shows a later change of length
            self._send_origin()
            self.has_params = True
        journal = self.folder.metrics
        inode = journal.path.stat().st_ino if journal.path.exists() else 0  # a resumed run replaces the file
        rows, offset = journal.read(self.offset if inode == self.inode else 0)
        self._send_metrics(rows)
        self.inode, self.offset = inode, offset

        samples, offset = self.folder.samples.read()
        if samples and offset != self.samples_offset:
            log_table(self.client, self.id, samples, SAMPLES)
            self.samples_offset = offset

    def _send_origin(self) -> None:
        origin = self.folder.read_origin()
        facts = origin.get("provenance", {}) | {"data.digest": origin["data_digest"]}
        if commit := facts.get("git.commit") or facts.get("git.glassgrad"):
            facts[tags.MLFLOW_GIT_COMMIT] = commit.removesuffix("-dirty")
        self.set_tags(facts)
        config = dict(flatten(self.folder.read_config()))
        source = (
            config.get("data.path") or config.get("data.source") or config.get("data.dataset") or "sample"
        )
        data = Dataset(
            Path(source).name or source, origin["data_digest"][:16], "local", json.dumps({"uri": source})
        )
        self.client.log_inputs(self.id, [DatasetInput(data)])
        params = [Param(key, str(value)) for key, value in config.items() if key not in NOT_PARAMS]
        self.client.log_batch(self.id, params=params)

    def _send_metrics(self, rows: list[Row]) -> None:
        if self.last_steps is None:
            self.last_steps = {
                key: max(metric.step for metric in self.client.get_metric_history(self.id, key))
                for key in self.copied_keys
            }
        metrics = [
            Metric(key, value, milliseconds(row["time"]), row["step"])
            for row in rows
            for key, value in row.items()
            if key not in NOT_METRICS and row["step"] > self.last_steps.get(key, -1)
        ]
        self.client.log_batch(self.id, metrics)
        self.last_steps |= {metric.key: metric.step for metric in metrics}


class SweepCopy:
    """A parent run with a child for each trial, in the experiment of the trial that began first."""

    def __init__(self, sweep: SweepFolder) -> None:
        self.sweep, self.origin = sweep, sweep.read_origin()
        name = min((trial.read_note() for trial in sweep.trials()), key=lambda note: note["began"])["name"]
        self.experiment = Experiment(name)
        self.client = self.experiment.client
        run = self.experiment.run(self.origin["id"], f"{name} {sweep.path.name}", self.origin["began"])
        self.id, self.running = run.info.run_id, False
        self.children: dict[Path, RunCopy] = {}

    def child(self, trial: Trial) -> RunCopy:
        """The copy of one trial."""
        if trial.path not in self.children:
            note, key = trial.read_note(), f"{self.origin['id']}/{trial.path.name}"
            title = f"{note['name']} {trial.label()}".strip()
            run = self.experiment.run(key, title, note["began"], parent=self.id)
            self.children[trial.path] = RunCopy(trial, self.experiment, run)
        return self.children[trial.path]

    def copy(self) -> None:
        """Send what is new of a sweep in progress."""
        if not self.running:
            self.client.update_run(self.id, "RUNNING")
            self.running = True
        for trial in self.sweep.trials():
            self._send(trial, STATUSES.get(trial.state()))

    def finish(self, status: str) -> None:
        """End every child, and give the parent the ranking."""
        trials = self.sweep.trials()
        for trial in trials:
            self._send(trial, STATUSES.get(trial.state(), "KILLED"))
        groups = ranking.ranked(trials)
        command = shlex.join(["glassgrad", "-m", *self.origin["arguments"]])
        self.client.set_tag(
            self.id, tags.MLFLOW_RUN_NOTE, f"```\n{ranking.as_table(groups)}\n\n{command}\n```"
        )
        self.client.log_text(self.id, ranking.as_csv(groups), self.sweep.ranking.name)
        self.client.set_terminated(self.id, status)

    def _send(self, trial: Trial, status: str | None) -> None:
        child = self.child(trial)
        if status is None:
            child.copy()
            return
        if status != child.ending[0] and (error := trial.read_note().get("error")):
            child.set_tags({"error": error})
        child.finish(status)


def log_table(client: MlflowClient, run_id: str, rows: list[Row], name: str) -> None:
    """Store rows as the run's table. MLflow's own `log_table` could only add to it, and not replace it."""
    columns = ranking.columns(rows)
    client.log_dict(run_id, {"columns": columns, "data": [list(map(row.get, columns)) for row in rows]}, name)
    client.set_tag(run_id, tags.MLFLOW_LOGGED_ARTIFACTS, json.dumps([{"path": name, "type": "table"}]))
