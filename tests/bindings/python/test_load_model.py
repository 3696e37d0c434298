"""`load_model` on models of every make, against `load_state_dict`."""

import copy
import types

import pytest
import safetensors.torch
import torch
from torch import nn

import weightlift
from support import assert_all_same, make_cold, make_warm


class Transposing(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        state[prefix + "weight"] = state[prefix + "weight"].T
        super()._load_from_state_dict(state, prefix, *rest)


class WithExtraState(nn.Linear):
    extra = torch.zeros(2)

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def named_modules(self, *arguments, **options):
        return self.inner.named_modules(*arguments, **options)


def renaming():
    def rename(_, state, prefix, *__):
        state[prefix + "0.weight"], state[prefix + "1.weight"] = (
            state[prefix + "1.weight"],
            state[prefix + "0.weight"],
        )

    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model.register_load_state_dict_pre_hook(rename)
    return nn.Sequential(model, nn.Linear(4, 4))


def tied(first, second):
    second.weight = first.weight
    return nn.Sequential(first, second, nn.Linear(4, 4))


def in_one_storage():
    model, flat = nn.Module(), torch.zeros(40)
    for name, view in {
        "a": flat[:8],
        "b": flat[8:16],
        "c": flat[20:30],
        "d": flat[25:],
        "e": flat[26:36:2],
    }.items():
        model.register_buffer(name, view)
    return model


MODELS = {
    "plain": lambda: nn.Sequential(
        nn.Linear(700, 900), nn.LayerNorm(3), nn.BatchNorm1d(3), nn.Embedding(0, 3)
    ),
    "another dtype": lambda: nn.Linear(2100, 2100).bfloat16(),
    "channels last": lambda: nn.Conv2d(700, 600, 3).to(memory_format=torch.channels_last),
    "an override": lambda: nn.Sequential(Transposing(4, 4), nn.Linear(4, 4)),
    "a hook": renaming,
    "a large override": lambda: Transposing(1500, 1500),
    "a wrapper": Wrapper,
    "extra state": lambda: WithExtraState(4, 4),
    "tied": lambda: tied(nn.Linear(4, 4), nn.Linear(4, 4)),
    "tied to an override": lambda: tied(Transposing(4, 4), nn.Linear(4, 4)),
    "views": in_one_storage,
    "parametrised": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
}


def new_values(model):
    return {
        name: torch.randn(old.shape) if old.is_floating_point() else old + 1
        for name, old in model.state_dict().items()
    }


@pytest.mark.parametrize("options", [{}, {"dtype": torch.float16}, {"mapped": True}], ids=str)
@pytest.mark.parametrize("state", [make_cold, make_warm])
@pytest.mark.parametrize("kind", MODELS)
def test_it_does_what_load_state_dict_does(tmp_path, kind, state, options):
    ours, theirs, path = MODELS[kind](), MODELS[kind](), tmp_path / "model.safetensors"
    values = new_values(ours)
    safetensors.torch.save_file(values | {"unexpected": torch.ones(9)}, path)
    places = [each.data_ptr() for each in ours.parameters()]
    dtype = options.get("dtype", torch.float32)
    theirs.load_state_dict(
        {name: each.to(dtype) if each.is_floating_point() else each for name, each in values.items()}
    )
    calls = []
    missing, unexpected = weightlift.torch.load_model(
        ours, state(path), False, progress=lambda *now: calls.append(now), **options
    )
    assert not missing and "unexpected" in unexpected
    assert_all_same(ours.state_dict(), theirs.state_dict())
    assert places == [each.data_ptr() for each in ours.parameters()]
    assert calls == sorted(calls) and calls[-1][0] == calls[-1][1]


def test_a_wrong_shape_is_pytorchs_error_and_leaves_that_tensor(tmp_path):
    model, path = nn.Linear(4, 3), tmp_path / "model.safetensors"
    before = copy.deepcopy(model.weight)
    safetensors.torch.save_file({"weight": torch.ones(4, 3), "bias": torch.ones(3)}, path)
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        weightlift.torch.load_model(model, path)
    assert torch.equal(model.weight, before)


def test_lazy_and_meta_parameters(tmp_path):
    path, lazy = tmp_path / "model.safetensors", nn.LazyLinear(3)
    values = new_values(nn.Linear(4, 3))
    safetensors.torch.save_file(values, path)
    weightlift.torch.load_model(lazy, path)
    assert_all_same(dict(lazy.state_dict()), values)
    with pytest.warns(UserWarning, match="meta parameter"):
        weightlift.torch.load_model(nn.Linear(4, 3, device="meta"), path)


def test_autograd_notices_the_change(tmp_path):
    model, path = nn.Linear(4, 3), tmp_path / "model.safetensors"
    safetensors.torch.save_file(new_values(model), path)
    loss = (model.weight**2).sum()
    weightlift.torch.load_model(model, path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_that_a_module_keeps_outlives_the_file(tmp_path):
    model, path = WithExtraState(4, 4), tmp_path / "model.safetensors"
    values = new_values(model) | {"_extra_state": torch.randn(2 << 20)}
    safetensors.torch.save_file(values, path)
    weightlift.torch.load_model(model, path)
    path.write_bytes(bytes(path.stat().st_size))
    assert_all_same(dict(model.state_dict()), values)


def test_anything_with_a_state_dict(tmp_path):
    inner, path = nn.Linear(4, 3), tmp_path / "model.safetensors"
    safetensors.torch.save_file(values := new_values(inner), path)
    weightlift.torch.load_model(
        types.SimpleNamespace(state_dict=inner.state_dict, load_state_dict=inner.load_state_dict), path
    )
    assert_all_same(dict(inner.state_dict()), values)
