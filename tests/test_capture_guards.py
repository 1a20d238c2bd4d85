"""A captured step follows the Python state that it reads, and keeps replaying when other state changes."""

import collections
import dataclasses
import functools
import gc
import itertools
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrize, prune

from support import DEVICE
from torch_sinter._capture.trace import Trace

pytestmark = pytest.mark.filterwarnings("error:sinter. capture")

CALL_COUNT = 14
CHANGE_INDEX = 7
global_scale = 2.0


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """A list that gets one item for each replay."""
    log, build_result = [], Trace.build_result
    monkeypatch.setattr(Trace, "build_result", lambda *args: (log.append(None), build_result(*args))[1])
    return log


def run_scenario(scenario, wrap, change_indices, call_count):
    """`scenario()` returns a step, and a function that runs before each call in `change_indices`."""
    torch.manual_seed(0)
    step, change = scenario()
    step, results = wrap(step), []
    for index in range(call_count):
        if index in change_indices:
            change()
        results.append(step(torch.randn(4, 4).to(DEVICE)).detach().cpu())
    return results, torch.sinter.get_rng_state()


def assert_matches_uncaptured(scenario, change_indices=(CHANGE_INDEX,), call_count=CALL_COUNT):
    expected = run_scenario(scenario, lambda step: step, change_indices, call_count)
    actual = run_scenario(scenario, torch.sinter.capture, change_indices, call_count)
    torch.testing.assert_close(actual, expected)
    return expected[0]


def assert_change_is_followed(scenario, replays):
    changed = assert_matches_uncaptured(scenario)
    assert len(replays) >= CALL_COUNT - 6
    unchanged, _ = run_scenario(scenario, lambda step: step, (), CALL_COUNT)
    assert not torch.allclose(changed[-1], unchanged[-1])


def parametrize_scenarios(scenarios):
    return pytest.mark.parametrize("scenario", scenarios, ids=lambda scenario: scenario.__name__)


# ---- The ways in which a step reaches a value

VALUE_SCENARIOS = []


def set_scale(owner):
    return lambda: setattr(owner, "scale", 3.0)


class Scaler:
    def __init__(self):
        self.scale = 2.0

    def __call__(self, x):
        return x * self.scale

    def apply(self, x):
        return self(x)

    @property
    def doubled_scale(self):
        return 2 * self.scale


@VALUE_SCENARIOS.append
def global_variable():
    globals().update(global_scale=2.0)
    return lambda x: x * global_scale, lambda: globals().update(global_scale=3.0)


@VALUE_SCENARIOS.append
def closure_variable_of_decorated_function():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    @torch.no_grad()
    def step(x):
        return sum([x * scale for _ in range(1)])

    return step, change


@VALUE_SCENARIOS.append
def bound_method():
    scaler = Scaler()
    return scaler.apply, set_scale(scaler)


@VALUE_SCENARIOS.append
def callable_object():
    scaler = Scaler()
    return scaler, set_scale(scaler)


@VALUE_SCENARIOS.append
def property_getter():
    scaler = Scaler()
    return lambda x: x * scaler.doubled_scale, set_scale(scaler)


@VALUE_SCENARIOS.append
def partial_argument():
    scaler = Scaler()
    return functools.partial(lambda x, **options: x * options["config"].scale, config=scaler), set_scale(scaler)


@VALUE_SCENARIOS.append
def default_argument():
    scaler = Scaler()
    return lambda x, config=scaler: x * config.scale, set_scale(scaler)


@VALUE_SCENARIOS.append
def loop_variable():
    scalers = [Scaler(), Scaler()]

    def step(x):
        for scaler in scalers:
            x = x * scaler.scale
        return x

    return step, set_scale(scalers[1])


@VALUE_SCENARIOS.append
def weak_reference():
    scaler = Scaler()
    reference = weakref.ref(scaler)
    return lambda x: x * reference().scale, set_scale(scaler)


@VALUE_SCENARIOS.append
def thread_local():
    state = threading.local()
    state.scale = 2.0
    return lambda x: x * state.scale, set_scale(state)


@VALUE_SCENARIOS.append
def computed_attribute_name():
    scaler, prefix = Scaler(), "sca"
    return lambda x: x * getattr(scaler, prefix + "le"), set_scale(scaler)


@VALUE_SCENARIOS.append
def added_attribute():
    config = types.SimpleNamespace()
    return lambda x: x * getattr(config, "scale", 2.0), set_scale(config)


@VALUE_SCENARIOS.append
def slot():
    config = dataclasses.make_dataclass("Config", ["scale"], slots=True)(2.0)
    return lambda x: x * config.scale, set_scale(config)


@VALUE_SCENARIOS.append
def inherited_class_attribute():
    base = type("Base", (), {"scale": 2.0})
    config = type("Derived", (base,), {})()
    return lambda x: x * config.scale, set_scale(base)


@VALUE_SCENARIOS.append
def replaced_method():
    cls = type("Derived", (Scaler,), {})
    return cls().apply, lambda: setattr(cls, "__call__", lambda _, x: -x)


@VALUE_SCENARIOS.append
def replaced_code():
    def step(x):
        return x * 2

    return step, lambda: setattr(step, "__code__", (lambda x: x * 3).__code__)


@VALUE_SCENARIOS.append
def locally_imported_module():
    globals().update(global_scale=2.0)

    def step(x):
        from test_capture_guards import global_scale as scale

        return x * scale

    return step, lambda: globals().update(global_scale=3.0)


@VALUE_SCENARIOS.append
def nested_item():
    config = {"scales": [1.0, 2.0]}
    return lambda x: x * config["scales"][1], config["scales"].reverse


@VALUE_SCENARIOS.append
def added_dict_item():
    config = {}
    return lambda x: x * config.get("scale", 2.0), lambda: config.update(scale=3.0)


@VALUE_SCENARIOS.append
def user_dict():
    config = collections.UserDict(scale=2.0)
    return lambda x: x * config["scale"], lambda: config.update(scale=3.0)


@VALUE_SCENARIOS.append
def attribute_dict():
    config = type("Config", (dict,), {"__getattr__": dict.__getitem__})(scale=2.0)
    return lambda x: x * config.scale, lambda: config.update(scale=3.0)


@VALUE_SCENARIOS.append
def set_member():
    features = {"a"}
    return lambda x: x * (3.0 if "b" in features else 2.0), lambda: features.symmetric_difference_update("ab")


@VALUE_SCENARIOS.append
def numpy_array():
    scales = np.full(4, 2.0, np.float32)
    return lambda x: x * torch.from_numpy(scales).to(DEVICE), lambda: scales.fill(3)


@VALUE_SCENARIOS.append
def cpu_tensor_written_without_version():
    scale = torch.tensor(2.0)
    return lambda x: x * scale, lambda: scale.data.fill_(3)


@VALUE_SCENARIOS.append
def large_cpu_tensor():
    scales = torch.full((100_000,), 2.0)
    return lambda x: x * scales[5], lambda: scales.fill_(3)


@VALUE_SCENARIOS.append
def rebound_device_tensor():
    scales = [torch.tensor(value, device=DEVICE) for value in (2.0, 3.0)]
    config = types.SimpleNamespace(scale=scales[0])
    return lambda x: x * config.scale, lambda: setattr(config, "scale", scales[1])


@VALUE_SCENARIOS.append
def device_tensor_transposed_in_place():
    scales = torch.randn(4, 4).to(DEVICE)
    return lambda x: x * scales, scales.t_


@VALUE_SCENARIOS.append
def eval_of_module_that_is_not_called():
    class Model(nn.Module):
        def compute_loss(self, x):
            return nn.functional.dropout(x, 0.5, self.training)

    model = Model()
    return model.compute_loss, model.eval


@VALUE_SCENARIOS.append
def module_behind_native_cache():
    get_model = functools.cache(nn.Dropout)
    return lambda x: get_model()(x) + 1, lambda: setattr(get_model(), "p", 0.1)


@parametrize_scenarios(VALUE_SCENARIOS)
def test_changed_value_is_followed(scenario, replays):
    assert_change_is_followed(scenario, replays)


def test_default_dtype_is_followed():
    step, x = torch.sinter.capture(lambda x: x + torch.ones(2, device=DEVICE)), torch.ones(2)
    assert {step(x).dtype for _ in range(5)} == {torch.float32}
    torch.set_default_dtype(torch.float64)
    try:
        assert step(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


# ---- Modules, parameters and optimizers


class Trainer:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.ReLU(), nn.Linear(8, 1)).to(DEVICE)
        self.create_optimizer(0.02)
        self.kept = []

    def create_optimizer(self, lr):
        self.optimizer = torch.optim.AdamW(self.model.parameters(), torch.tensor(lr, device=DEVICE), capturable=True)

    def swap_storages(self):
        for parameter in self.model.parameters():
            self.kept.append(parameter.data)
            parameter.data = parameter.data * 0.5

    def replace_optimizer_state(self):
        for state in self.optimizer.state.values():
            self.kept.append(state["exp_avg"])
            state["exp_avg"] = -state["exp_avg"]

    def step(self, x):
        loss = (self.model(x) - x.sum(1, keepdim=True)).square().mean()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss


def negate_gradient(parameter):
    parameter.grad.neg_()


TRAINER_CHANGES = {
    "module attribute": lambda t: setattr(t.model[1], "p", 0.6),
    "instance forward": lambda t: setattr(t.model[2], "forward", torch.tanh),
    "replaced submodule": lambda t: t.model.__setitem__(2, nn.Tanh()),
    "appended submodule": lambda t: t.model.append(nn.Tanh()),
    "replaced parameter": lambda t: setattr(t.model[3], "bias", nn.Parameter(torch.ones(1, device=DEVICE), False)),
    "parametrization": lambda t: parametrize.register_parametrization(t.model[0], "weight", nn.Tanh()),
    "frozen layer": lambda t: t.model[0].requires_grad_(False),
    "forward hook": lambda t: t.model[0].register_forward_hook(lambda _, __, y: y * 2),
    "forward pre-hook": lambda t: t.model[0].register_forward_pre_hook(lambda _, args: args[0] * 2),
    "backward hook": lambda t: t.model[3].register_full_backward_hook(lambda _, grads, __: (-grads[0],)),
    "gradient hook": lambda t: t.model[0].weight.register_hook(torch.neg),
    "accumulation hook": lambda t: t.model[0].weight.register_post_accumulate_grad_hook(negate_gradient),
    "optimizer hook": lambda t: t.optimizer.register_step_pre_hook(lambda *_: negate_gradient(t.model[0].weight)),
    "optimizer option": lambda t: t.optimizer.param_groups[0].update(maximize=True),
    "new optimizer": lambda t: t.create_optimizer(0.001),
    "optimizer state": Trainer.replace_optimizer_state,
    "parameter storage": Trainer.swap_storages,
}


@pytest.mark.parametrize("name", TRAINER_CHANGES)
def test_changed_trainer_is_followed(name, replays):
    def scenario():
        trainer = Trainer()
        return trainer.step, lambda: TRAINER_CHANGES[name](trainer)

    assert_change_is_followed(scenario, replays)


def test_global_hook_is_followed_until_it_is_removed():
    step, x = torch.sinter.capture(nn.ReLU()), torch.ones(1)
    assert {step(x).item() for _ in range(5)} == {1}
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: y * 2):
        assert {step(x).item() for _ in range(5)} == {2}
    assert step(x).item() == 1


def test_step_that_stops_being_replayable_runs_without_replay():
    def scenario():
        trainer = Trainer()
        return trainer.step, lambda: prune.l1_unstructured(trainer.model[0], "weight", 0.5)

    with pytest.warns(RuntimeWarning, match="without replay, because it keeps a new tensor"):
        assert_matches_uncaptured(scenario)


def test_replay_sets_flags_and_gradients_of_bare_tensor(replays):
    model, weight = nn.Dropout(), torch.ones(2, device=DEVICE, requires_grad=True)

    @torch.sinter.capture
    def step(x):
        model.eval()
        (model(x) * weight).sum().backward()

    for index in range(8):
        model.train()
        weight.grad = None
        step(torch.full((2,), float(index)))
        assert (model.training, weight.grad.tolist()) == (False, [index, index])
    assert len(replays) >= 4


def test_tensor_that_becomes_trainable_gets_gradients(replays):
    weight, scale = torch.ones(2, device=DEVICE, requires_grad=True), torch.ones(2, device=DEVICE)
    step = torch.sinter.capture(lambda x: (x * weight * scale).sum().backward())
    for index in range(14):
        scale.requires_grad_(index >= 6)
        step(torch.ones(2))
    assert (weight.grad.tolist(), scale.grad.tolist()) == ([14, 14], [8, 8])
    assert len(replays) >= 6


def test_replaced_optimizer_is_released():
    trainer = Trainer()
    step = torch.sinter.capture(trainer.step)
    for size in (3, 4) * 4:
        step(torch.ones(size, 4))
    reference = weakref.ref(trainer.optimizer)
    trainer.create_optimizer(0.01)
    step(torch.ones(4, 4))
    gc.collect()
    assert reference() is None


def test_two_steps_that_share_a_gradient_scaler_are_replayed(replays):
    def train(wrap):
        torch.manual_seed(0)
        trainer, scaler = Trainer(), torch.amp.GradScaler(DEVICE, growth_interval=9)
        optimizer = torch.optim.AdamW(trainer.model.parameters(), torch.tensor(0.02, device=DEVICE), fused=True)

        def step(x):
            loss = scaler.scale(trainer.model(x).square().mean())
            loss.backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            return loss

        steps = wrap(step), wrap(step)
        return [steps[index % 2](torch.randn(4, 4).to(DEVICE)).item() for index in range(48)]

    assert train(torch.sinter.capture) == pytest.approx(train(lambda step: step), rel=1e-5)
    assert len(replays) >= 40


def test_transformers_model_is_replayed_and_follows_its_attributes(replays):
    def scenario():
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=8, use_cache=False, **sizes)).to(DEVICE)
        mask = torch.zeros(1, 1, 4, 4, device=DEVICE)

        def step(x):
            return model(inputs_embeds=x[None], attention_mask=mask).last_hidden_state

        return step, lambda: setattr(model.config, "num_hidden_layers", 0)

    assert_change_is_followed(scenario, replays)


# ---- State that must not prevent replays

UNREAD_SCENARIOS = []


@UNREAD_SCENARIOS.append
def unread_attributes():
    trainer, counter = Trainer(), itertools.count(1000)

    def change():
        trainer.loss = trainer.optimizer_step_count = trainer.model.step_count = next(counter)
        trainer.kept.append(None)

    return trainer.step, change


@UNREAD_SCENARIOS.append
def unread_item_and_unexecuted_branch():
    state = {"is_verbose": False, "index": 0}

    def step(x):
        if state["is_verbose"]:
            print(state["index"])
        return x * 2

    return step, lambda: state.update(index=state["index"] + 1)


@UNREAD_SCENARIOS.append
def values_replaced_by_equal_ones():
    config = types.SimpleNamespace(scale=2.0, sizes=[2, 8])
    return lambda x: x.view(config.sizes) * config.scale, lambda: vars(config).update(scale=float("2"), sizes=[2, 8])


@UNREAD_SCENARIOS.append
def module_created_by_step():
    return lambda x: nn.MSELoss()(x, x * 2), lambda: None


@UNREAD_SCENARIOS.append
def host_generators_used_outside():
    return lambda x: x * 2, lambda: (np.random.rand(), random.random())


@UNREAD_SCENARIOS.append
def nested_capture():
    inner = torch.sinter.capture(lambda x: x * 2)
    return lambda x: inner(x) + 1, lambda: None


@parametrize_scenarios(UNREAD_SCENARIOS)
def test_unread_state_does_not_prevent_replay(scenario, replays):
    assert_matches_uncaptured(scenario, range(CALL_COUNT))
    assert len(replays) >= CALL_COUNT - 3


def test_counters_and_logs_are_named_and_not_replayed():
    count, counts, log, state = 0, [0], [], types.SimpleNamespace(count=0)

    @torch.sinter.capture
    def step(x):
        nonlocal count
        count += 1
        counts[0] += 1
        log.append("called")
        state.count = state.count + 1
        return x * 2

    with pytest.warns(RuntimeWarning, match="and a replay does not") as caught:
        assert [step(torch.tensor(i)).item() for i in range(8)] == list(range(0, 16, 2))
    assert {str(x.message).split("`")[1] for x in caught} == {"count", "counts[0]", "log[*]", "state.count"}
    assert (count, counts[0], len(log), state.count) == (2, 2, 2, 2)


# ---- State that changes in every call

STATEFUL_SCENARIOS = []


@STATEFUL_SCENARIOS.append
def branch_on_counter():
    state = types.SimpleNamespace(count=0)

    def step(x):
        state.count += 1
        return x * (3 if state.count % 8 == 0 else 2)

    return step, lambda: None


@STATEFUL_SCENARIOS.append
def branch_on_outer_counter():
    indices = []
    return lambda x: x * (3 if len(indices) > 8 else 2), lambda: indices.append(None)


@STATEFUL_SCENARIOS.append
def branch_on_iterator():
    scales = itertools.cycle([2] * 7 + [3])
    return lambda x: x * next(scales), lambda: None


@STATEFUL_SCENARIOS.append
def branch_on_cpu_counter():
    count = torch.zeros(())
    return lambda x: x * (3 if count.add_(1) > 8 else 2), lambda: None


@parametrize_scenarios(STATEFUL_SCENARIOS)
def test_stateful_step_runs_without_replay(scenario):
    with pytest.warns(RuntimeWarning, match="runs without replay"):
        assert_matches_uncaptured(scenario, range(CALL_COUNT))


def test_replay_resumes_after_annealing(replays):
    def scenario():
        scaler = Scaler()
        return scaler, lambda: setattr(scaler, "scale", scaler.scale + 1)

    with pytest.warns(RuntimeWarning, match="`step.scale` keeps changing"):
        assert_matches_uncaptured(scenario, range(4, 20), 40)
    assert len(replays) >= 10


# ---- Verification


def test_python_runs_at_doubling_intervals(replays):
    step, indices = torch.sinter.capture(lambda x: nn.functional.dropout(x, 0.5)), []
    for index in range(120):
        replay_count = len(replays)
        step(torch.ones(2))
        indices += [index] * (len(replays) == replay_count)
    assert indices == [0, 1, 18, 51, 116]


def test_unguarded_change_is_reported_and_captured_again(monkeypatch, replays):
    step, x = torch.sinter.capture(lambda x: x * float(os.environ["TEST_SCALE"])), torch.ones(())
    monkeypatch.setenv("TEST_SCALE", "2")
    assert {step(x).item() for _ in range(5)} == {2}

    monkeypatch.setenv("TEST_SCALE", "3")
    with pytest.warns(RuntimeWarning, match="Up to 16 earlier calls used its old value"):
        results = [step(x).item() for _ in range(20)]
    assert results == [2] * 13 + [3] * 7
    assert len(replays) == 20

    monkeypatch.setenv("TEST_SCALE", "4")
    with pytest.warns(RuntimeWarning, match="in every call from now on"):
        assert [step(x).item() for _ in range(16)][-1] == 4
    monkeypatch.setenv("TEST_SCALE", "5")
    assert step(x).item() == 5


def test_trace_function_of_debugger_gets_its_events(replays):
    names, previous = [], sys.gettrace()

    def trace_call(frame, event, argument):
        names.append(frame.f_code.co_name)

    sys.settrace(trace_call)
    try:
        assert_change_is_followed(lambda: ((scaler := Scaler()).apply, set_scale(scaler)), replays)
        assert sys.gettrace() is trace_call
    finally:
        sys.settrace(previous)
    assert names.count("apply") == 3 * CALL_COUNT - len(replays)


# ---- Generators

GENERATOR_SCENARIOS = []


def add_noise(x, generator=None):
    return x + torch.randn(4, 4, device=DEVICE, generator=generator)


def draw_outside():
    torch.rand(1, device=DEVICE)


@GENERATOR_SCENARIOS.append
def seeded_in_fork():
    def step(x):
        with torch.random.fork_rng(device_type=DEVICE):
            torch.sinter.manual_seed(3)
            x = add_noise(x)
        return add_noise(x)

    return step, draw_outside


@GENERATOR_SCENARIOS.append
def restored_by_fork():
    def step(x):
        with torch.random.fork_rng(device_type=DEVICE):
            return add_noise(x)

    return step, draw_outside


@GENERATOR_SCENARIOS.append
def seeded_between_draws():
    def step(x):
        x = add_noise(x)
        torch.sinter.manual_seed(3)
        return add_noise(x)

    return step, draw_outside


@GENERATOR_SCENARIOS.append
def seeded_outside():
    return add_noise, lambda: torch.sinter.manual_seed(3)


@GENERATOR_SCENARIOS.append
def own_generator():
    generator = torch.Generator(DEVICE).manual_seed(1)
    return lambda x: add_noise(add_noise(x, generator)), lambda: generator.manual_seed(2)


@GENERATOR_SCENARIOS.append
def replaced_generator():
    generators = [torch.Generator(DEVICE).manual_seed(seed) for seed in (1, 2)]
    return lambda x: add_noise(x, generators[0]), generators.reverse


@GENERATOR_SCENARIOS.append
def generator_created_by_step():
    return lambda x: add_noise(add_noise(x, torch.Generator(DEVICE).manual_seed(1))), draw_outside


@parametrize_scenarios(GENERATOR_SCENARIOS)
def test_device_generator_is_followed(scenario, replays):
    assert_matches_uncaptured(scenario, (CHANGE_INDEX,), 30)
    assert len(replays) >= 22


def draw_with_local_import():
    import numpy

    return numpy.random.rand()


HOST_DRAWS = {
    "numpy.random": lambda: np.random.uniform(0, 1),
    "local import": draw_with_local_import,
    "numpy Generator": np.random.default_rng(0).random,
    "numpy RandomState": np.random.RandomState(0).rand,
    "unseeded numpy Generator": lambda: np.random.default_rng().random(),
    "random.Random": random.Random(0).random,
    "random.SystemRandom": random.SystemRandom().random,
    "torch.Generator": functools.partial(torch.rand, (), generator=torch.Generator()),
}


@pytest.mark.parametrize("name", HOST_DRAWS)
def test_host_generator_is_refused(name):
    draw = HOST_DRAWS[name]
    step = torch.sinter.capture(lambda x: x * 2 if draw() < 2 else -x)
    with pytest.raises(RuntimeError, match="random numbers on the CPU"):
        [step(torch.ones(2)) for _ in range(2)]
