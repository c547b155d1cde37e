"""What the service does, apart from HTTP. One lock puts all rows, saves and changes of model in order."""

import secrets
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from embedkit.data.matrices import sample_rows
from embedkit.io.placing import Placer
from embedkit.io.stream.answers import Answerer
from embedkit.io.stream.read import read_body, read_stream
from embedkit.io.stream.rows import Rows
from embedkit.io.tables.table import Choice, ReadOptions
from embedkit.monitor import Event, Monitor
from embedkit.serve.history import History
from embedkit.strategies.placing_estimator import PlacingEstimator

MAX_ROWS = 100_000  # in one request
_MOST_DRAWN = 50_000
_MOST_LISTED_EVENTS = 200
_MOST_TOLD_ERRORS = 10

Json = dict[str, object]


class ModelFile:
    """A model's file, which may be replaced at any time."""

    def __init__(self, path: Path, load: Callable[[Path], PlacingEstimator]) -> None:
        self.path, self._load = path, load

    def load(self) -> PlacingEstimator:
        self._seen = self._stamp()  # first, so that a change during the load is seen too
        return self._load(self.path)

    def has_changed(self) -> bool:
        return self._stamp() != self._seen

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Service:
    def __init__(self, file: ModelFile, answerer: Answerer, options: ReadOptions, asked: Choice) -> None:
        self.file, self.answerer, self.options, self._asked = file, answerer, options, asked
        self.choice = self._choice_for(answerer.monitor.model)
        self.n_models = 0
        self.problems: dict[str, str] = {}
        self._lock, self._is_closed = threading.Lock(), False
        self._show(_tried(answerer.monitor.model))

    def place(self, body: bytes) -> list[Json]:
        """One record for each row of a request."""
        batches = read_body(body, self.options, self.choice, MAX_ROWS)
        return [record for rows in batches for record in rows.records(self._answer(rows))]

    def feed(self, batches: Iterable[list[str]]) -> None:
        """Take in lines until they end. Nobody receives their answers, so the first bad ones are told."""
        batches, n_told = iter(batches), 0
        while not self._is_closed:
            try:
                for rows in read_stream(batches, self.options, self.choice):
                    self._answer(rows)
                    for row, why in list(rows.errors.items())[: max(0, _MOST_TOLD_ERRORS - n_told)]:
                        self.answerer.say(f"warning: line {rows.lines[row]} of the input: {why}")
                    n_told += len(rows.errors)
                return
            except ValueError as error:  # later lines may fit
                if (n_told := n_told + 1) <= _MOST_TOLD_ERRORS:
                    self.answerer.say(f"warning: the input: {error}")

    def maintain(self) -> None:
        """Take up a replaced model, and save the monitor if that is due. A failure stops nothing."""
        if self.file.has_changed():
            self._attempt("model", self._reload, "keeping the old model")
        self._attempt("state", self._save, "the state is not saved")

    def close(self) -> None:
        """Let the batch in hand finish, and take no more."""
        with self._lock:
            self._is_closed = True

    def health(self) -> Json:
        with self._lock:
            return self._health()

    def events(self) -> list[Json]:
        with self._lock:
            events = self.answerer.monitor.events
        return list(map(_as_json, events))

    def live(self, picked: str | None) -> Json:
        """All that the live page shows but the map, so that a page catches up with any one answer."""
        with self._lock:
            monitor = self.answerer.monitor
            view = {"map": self.map["key"], "time_kind": monitor._state.units.time_kind, **self._health()}
            view["units"], events = self._history.view(picked), monitor.events
        events.sort(key=lambda event: (event.end is not None, -event.number))
        return view | {"events": list(map(_as_json, events[:_MOST_LISTED_EVENTS]))}

    def _health(self) -> Json:
        answerer = self.answerer
        return {
            "status": "ok",
            "model": self.file.path.name,
            "n_models": self.n_models,
            "features": self.choice.model_names or self.choice.model_width,
            "n_rows": answerer.n_rows,
            "n_bad": answerer.n_bad,
            "n_skipped": answerer.n_skipped,
            "n_units": len(answerer.monitor.ids),
            "n_alarms": answerer.n_open,
            "problems": list(self.problems.values()),
        }

    def _answer(self, rows: Rows) -> dict[str, np.ndarray]:
        with self._lock:
            if self._is_closed:
                raise ValueError("the service is stopping")
            answer = self.answerer.answer(rows)
            self._history.add(answer)
        return answer.columns

    def _attempt(self, topic: str, task: Callable[[], None], consequence: str) -> None:
        try:
            task()
        except Exception as error:
            if (problem := f"{consequence}: {error}") != self.problems.get(topic):
                self.answerer.say(f"warning: {problem}")
            self.problems = self.problems | {topic: problem}
        else:
            self.problems = {other: text for other, text in self.problems.items() if other != topic}

    def _save(self) -> None:
        with self._lock:
            self.answerer.checkpoint.save_if_due()

    def _reload(self) -> None:
        model = self.file.load()
        if self._choice_for(model) != self.choice:
            raise ValueError("the new one reads other columns than the senders write; restart to use it")
        placer = Placer(_tried(model))
        with self._lock:
            self.answerer.use(placer)
            self._show(model)
        self.answerer.say(f"Now using the new {self.file.path}")

    def _choice_for(self, model: PlacingEstimator) -> Choice:
        return self.answerer.keys.added_to(self._asked.for_model(model))

    def _show(self, model: PlacingEstimator) -> None:
        """Earlier places belong to the earlier map, so the history starts anew."""
        frames = model.embedding_ if isinstance(model.embedding_, list) else [model.embedding_]
        points = np.concatenate([np.reshape(frame, (-1, np.shape(frame)[-1])) for frame in frames])
        points = points[sample_rows(len(points), _MOST_DRAWN), :3]
        points = np.pad(points, ((0, 0), (0, max(0, 2 - points.shape[1]))))
        self.map: Json = {"key": secrets.token_hex(8), "points": points.T.astype(float).round(4).tolist()}
        self._history = History(points.shape[1])
        self.n_models += 1


def _tried(model: PlacingEstimator) -> PlacingEstimator:
    """A trial reading finds a model that cannot serve, and spares the first request all set-up."""
    monitor = Monitor(model)
    for _ in range(2):
        monitor.update(np.full((1, model.n_features_in_), 1e6))
    return model


def _as_json(event: Event) -> Json:
    return {name: str(v) if isinstance(v, np.generic) else v for name, v in asdict(event).items()}
