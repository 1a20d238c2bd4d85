"""Storage on the device: allocation, views, resizing, serialization and moving modules."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

from support import DEVICE, assert_close, compare


def test_storages_have_distinct_aligned_addresses():
    tensors = [torch.empty(size, dtype=torch.uint8, device=DEVICE) for size in (1, 512, 513, 1)]
    ranges = sorted((t.data_ptr(), t.data_ptr() + t.numel()) for t in tensors)
    assert all(start % 64 == 0 for start, _ in ranges)
    assert all(ranges[i][1] < ranges[i + 1][0] for i in range(len(ranges) - 1))
    assert torch.empty(0, device=DEVICE).data_ptr() == 0


def test_memory_counters_follow_live_tensors():
    torch.sinter.reset_peak_memory_stats()
    before = torch.sinter.memory_allocated()
    tensor = torch.ones(1 << 18).to(DEVICE)
    assert torch.sinter.memory_allocated() == before + tensor.nbytes
    del tensor
    assert torch.sinter.memory_allocated() == before
    assert torch.sinter.max_memory_allocated() == before + (1 << 20)
    torch.sinter.reset_peak_memory_stats()
    assert torch.sinter.max_memory_allocated() == before


def test_empty_cache_gives_memory_back():
    tensor = torch.ones(1 << 22).to(DEVICE)
    torch.sinter.synchronize()
    held = torch.sinter.memory_reserved()
    assert tensor.nbytes <= held == torch.sinter.stats()["budget_bytes"] - torch.sinter.mem_get_info()[0]
    del tensor
    torch.sinter.empty_cache()
    assert torch.sinter.memory_reserved() <= held - (1 << 24)


def test_an_absurd_size_is_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="tried to allocate"):
        torch.empty(1 << 48, device=DEVICE)


def test_there_is_one_device():
    assert torch.empty(1, device=DEVICE).device == torch.device(DEVICE, 0)
    with pytest.raises(RuntimeError, match="one device"):
        torch.empty(1, device="sinter:1")
    with pytest.raises(RuntimeError, match="one device"):
        torch.ones(1).to("sinter:1")


def test_views_record_nothing():
    x = torch.randn(4, 6).to(DEVICE)
    before = torch.sinter.stats()["ops"]
    views = [x.t(), x[1], x[:, ::2], x.view(-1), x.unfold(1, 2, 2), x.expand(2, 4, 6), x.view(torch.int32)]
    assert all(view.untyped_storage().data_ptr() == x.data_ptr() for view in views)
    assert torch.sinter.stats()["ops"] == before


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_resize_keeps_contents(format):
    def grow(x):
        head = x[:2]
        x.resize_(2, 3, 4, 5, memory_format=format)
        return head, x.as_strided((6,), (1,)), torch.tensor(x.stride())

    assert_close(grow(torch.arange(6.0).to(DEVICE)), grow(torch.arange(6.0)))


def test_set_shares_a_storage():
    def share(x):
        window = x.new_empty(0).set_(x.untyped_storage(), 2, (2, 2), (3, 1))
        whole = x.new_empty(0).set_(x.untyped_storage())
        assert x.new_empty(0).set_(window).is_set_to(window)
        return window, whole, x.clone().set_()

    compare(share, torch.arange(8.0))


def test_a_tensor_whose_storage_was_freed_raises_until_it_is_restored():
    x = torch.ones(8).to(DEVICE)
    x.untyped_storage().resize_(0)
    assert x.untyped_storage().data_ptr() == 0
    with pytest.raises(RuntimeError, match="resized to 0 bytes"):
        x.cpu()
    x.untyped_storage().resize_(32)
    assert_close(x.copy_(torch.arange(8.0)), torch.arange(8.0))


@pytest.mark.parametrize("start", [4, 3])
def test_a_slice_of_a_storage_shares_its_memory(start):
    def write_through_slice(x):
        part = x.new_empty(0, dtype=torch.int32).set_(x.untyped_storage()[start : start + 8])
        before = part.clone()
        part.copy_(torch.tensor([-1, 7], dtype=torch.int32))
        return before

    compare(write_through_slice, torch.arange(16, dtype=torch.uint8))


def test_byteswap():
    host = torch.arange(4, dtype=torch.int32)
    x = host.to(DEVICE)
    for tensor in (host, x):
        tensor.untyped_storage().byteswap(torch.int32)
    assert x.tolist() == host.tolist() == [0, 1 << 24, 2 << 24, 3 << 24]


def test_lazy_clone_is_independent():
    x = torch.ones(3).to(DEVICE)
    twin = torch._lazy_clone(x)
    x.copy_(torch.zeros(3))
    assert twin.tolist() == [1, 1, 1]


def saved_and_loaded(value, map_location=None, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return torch.load(file, map_location=map_location, weights_only=False)


@pytest.mark.parametrize(
    "round_trip",
    [saved_and_loaded, lambda value: saved_and_loaded(value, _use_new_zipfile_serialization=False), copy.deepcopy],
    ids=["zip", "legacy", "deepcopy"],
)
def test_serialization_keeps_values_device_and_views(round_trip):
    base = torch.randn(3, 4).to(DEVICE).clone()
    loaded, column, nothing = round_trip([base, base[:, 1], base.new_empty(0)])
    assert loaded.device == nothing.device == base.device
    assert_close((loaded, column), (base, base[:, 1]))
    assert column.untyped_storage().data_ptr() == loaded.data_ptr() != base.data_ptr()


def test_pickle_and_map_location():
    host = torch.randn(5)
    for loaded in (pickle.loads(pickle.dumps(host.to(DEVICE))), saved_and_loaded(host, DEVICE)):
        assert loaded.is_sinter
        assert_close(loaded, host)
    assert torch.equal(saved_and_loaded(host.to(DEVICE), "cpu"), host)


def test_tied_weights_survive_a_move_and_back():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = weight = model[0].weight
    values = weight.detach().clone()
    for device in (DEVICE, "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == device
        assert_close(weight, values)
