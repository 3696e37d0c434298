"""`get_slice` against each framework's own indexing."""

import random

import numpy as np
import pytest
import safetensors.numpy
import torch

import weightlift
import weightlift._slices
from support import MB, assert_same, make_cold, make_warm, read_from_storage

ARRAY = np.arange(5 * 6 * 4 * 7, dtype=np.int16).reshape(5, 6, 4, 7)


def random_term(dice, count, as_array):
    def position():
        return dice.randrange(-count - (dice.random() < 0.05), count)

    def bound():
        return dice.choice([None, dice.randint(-count - 2, count + 2)])

    return dice.choice(
        [
            position,
            lambda: slice(None),
            lambda: slice(bound(), bound()),
            lambda: slice(bound(), bound(), dice.choice([1, 2, 3, 50, -1, -2])),
            lambda: [position() for _ in range(dice.choice([0, 1, 3, 3, 3]))],
            lambda: as_array([[position()] for _ in range(2)]),
            lambda: as_array(position()),
            lambda: np.array([position() for _ in range(3)], np.int32),
            lambda: as_array([dice.random() < 0.5 for _ in range(count)]),
            lambda: dice.choice([None, None, ..., ..., True, False]),
        ]
    )()


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("cost", [0, 1 << 20], ids=["read apart", "picked in memory"])
@pytest.mark.parametrize("framework", ["pt", "numpy"])
def test_random_indices(tmp_path, monkeypatch, framework, cost):
    monkeypatch.setattr(weightlift._slices, "_COST_OF_A_READ", cost)
    monkeypatch.setattr(weightlift._slices, "_COST_OF_A_RUN", cost)
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"before": np.ones(3), "t": ARRAY}, path)
    as_array = torch.tensor if framework == "pt" else np.array
    ours, theirs = weightlift.safe_open(path, framework).get_slice("t"), as_array(ARRAY)
    dice = random.Random(0)
    indices = [
        tuple(random_term(dice, count, as_array) for count in ARRAY.shape[: dice.randint(1, 4)])
        for _ in range(3000)
    ]
    mask = as_array(ARRAY % 5 == 0)
    indices += [
        mask,
        mask[:, :, 0, 0],
        (1, mask[0, :, :, 0]),
        [[0, 1], [2, 3]],
        range(1, 4),
        (..., [6, 0], None),
    ]
    answered = 0
    for index in indices:
        try:
            expected = theirs[index]
        except (IndexError, ValueError):
            with pytest.raises((IndexError, ValueError)):
                ours[index]
            continue
        if 0 in expected.shape:  # The frameworks don't always check the positions then.
            try:
                ours[index]
            except IndexError:
                continue
        assert_same(ours[index], expected if framework == "pt" else np.asarray(expected))
        answered += 1
    assert answered > 1500


@pytest.mark.parametrize(
    "index", [1.5, "a", [0.5], [[0], [1, 2]], ([0, 1], [0, 1, 2]), np.ones(9, bool), [5]], ids=str
)
def test_wrong_indices(tmp_path, index):
    safetensors.numpy.save_file({"t": ARRAY}, tmp_path / "model.safetensors")
    with pytest.raises(IndexError) as raised:
        weightlift.safe_open(tmp_path / "model.safetensors", "numpy").get_slice("t")[index]
    assert isinstance(raised.value, weightlift.SafetensorError)


@pytest.mark.parametrize(
    "index",
    [
        [1, 1000],
        np.array([1000, 1] * 2000),
        torch.tensor([[1], [-3]]),
        np.s_[::600],
        np.s_[[1, 1000], 5:],
        np.arange(1024) % 600 == 1,
    ],
    ids=["list", "repeats", "tensor", "step", "columns", "mask"],
)
def test_only_the_rows_are_read_and_each_once(large, large_arrays, index):
    tensor = weightlift.safe_open(large, "pt").get_slice("layer.20")
    expected = torch.from_numpy(large_arrays["layer.20"])[index]
    tensor[[0, 5]]
    before = read_from_storage()
    assert_same(tensor[index], expected)
    assert read_from_storage() - before < MB // 8


def test_a_list_that_is_too_long_for_one_batch(large, large_arrays, monkeypatch):
    monkeypatch.setattr(weightlift._slices, "_COST_OF_A_READ", 0)
    columns = list(range(2040, 0, -13))
    assert_same(
        weightlift.safe_open(large, "numpy").get_slice("layer.20")[:, columns],
        large_arrays["layer.20"][:, columns],
    )


@pytest.mark.parametrize("state", [make_cold, make_warm])
def test_shards_that_several_threads_fill(large_file, large_arrays, state):
    tensor = weightlift.safe_open(state(large_file), "numpy").get_slice("layer.07")
    for index in (
        np.s_[3:],
        np.s_[500:700],
        np.s_[:, 1:],
        np.s_[1::3, 1000:1300],
        np.s_[::2, ::97],
        np.s_[:, 7],
    ):
        assert_same(tensor[index], large_arrays["layer.07"][index])


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_unusual_scalars_and_a_step_that_is_picked_in_memory(tmp_path):
    class Position:
        def __index__(self):
            return 2

    safetensors.numpy.save_file({"t": ARRAY}, tmp_path / "model.safetensors")
    tensor = weightlift.safe_open(tmp_path / "model.safetensors", "pt").get_slice("t")
    for index in Position(), torch.tensor(1, dtype=torch.uint8):
        assert_same(tensor[index], torch.from_numpy(ARRAY)[index])
    assert tensor[..., ::2].untyped_storage().nbytes() == ARRAY[..., ::2].nbytes
