"""What the tasks on one worker share of a value that was sent to it."""

import pickle

import numpy as np
import pytest

from kernelopt.base.arrays import frozen
from kernelopt.runtime.parcel import Parcel


@pytest.mark.parametrize("protocol", [4, 5])
def test_tasks_share_only_what_none_can_write_to(protocol):
    values = np.arange(5000.0)
    parcel = pickle.loads(pickle.dumps(Parcel([frozen(values.copy()), values]), protocol))
    first, second = (parcel.unpack(private=True) for _ in range(2))
    assert np.shares_memory(first[0], second[0])
    assert not first[0].flags.writeable
    first[1][:] = 0
    np.testing.assert_array_equal(second, [values, values])


def test_what_a_worker_adds_stays_there():
    parcel = Parcel([1])
    parcel.content.append(2)
    assert parcel.content == [1, 2]
    assert pickle.loads(pickle.dumps(parcel)).content == [1]
