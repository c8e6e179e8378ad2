import numpy as np
import pytest
from gymnasium import spaces

from rlhf_control.envs.actions import create_action_adapter
from rlhf_control.envs.spaces import SpaceAdapter
from rlhf_data import InputError

ACTIONS = spaces.Discrete(2)
IMAGE = spaces.Box(0, 255, (10, 12, 3), np.uint8)
IMAGE_STACK = spaces.Box(0, 255, (4, 10, 12, 3), np.uint8)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (100, 200, np.uint8, [100, 150, 199, 200]),
        (-100, 100, np.int8, [-100, 0, 98, 100]),
        (0, 1, np.int64, [0, 0, 1, 1]),
        (-60000, 60000, np.float16, [-60000, 0, 58816, 60000]),
    ],
)
def test_box_actions_cover_whole_range(low, high, dtype, expected):
    space = spaces.Box(low, high, (4,), dtype)
    action = create_action_adapter(space).decode_action(np.float32([-1, 0, 0.98, 5]))
    assert action.tolist() == expected and space.contains(action)


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3], start=[-1, 4]), 6),
        (spaces.MultiBinary([2, 2]), 16),
    ],
)
def test_discrete_actions_enumerate_whole_space(space, size):
    adapter = create_action_adapter(space)
    actions = [adapter.decode_action(index) for index in np.arange(adapter.size)]
    assert all(map(space.contains, actions))
    assert [adapter.encode_action(action) for action in actions] == list(range(size))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.MultiBinary(11), "2048 combinations"),
        (spaces.Box(-np.inf, 1, (1,)), "finite bounds"),
        (spaces.Dict({"a": ACTIONS}), "must be Box"),
    ],
)
def test_action_adapter_refuses_unsupported_space(space, message):
    with pytest.raises(InputError, match=message):
        create_action_adapter(space)


@pytest.mark.parametrize(
    ("space", "image_shapes", "vector_size"),
    [
        (IMAGE, ((3, 10, 12),), 0),
        (IMAGE_STACK, ((12, 10, 12),), 0),
        (spaces.Box(0, 1, (4, 3, 10, 12)), ((12, 10, 12),), 0),
        (spaces.Box(0, 255, (4, 10, 12), np.uint8), ((4, 10, 12),), 0),
        (spaces.Box(0, 255, (10, 12), np.uint8), ((1, 10, 12),), 0),
        (spaces.Box(-1, 1, (10, 12)), (), 120),
        (spaces.Tuple([spaces.Discrete(3, start=2), IMAGE]), ((3, 10, 12),), 3),
        (spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.MultiBinary(2)), (), 7),
    ],
)
def test_space_adapter_round_trips_observations(space, image_shapes, vector_size):
    adapter = SpaceAdapter(space, ACTIONS)
    assert (adapter.spec.image_shapes, adapter.spec.vector_size) == (image_shapes, vector_size)
    space.seed(0)
    observation = space.sample()
    decoded = adapter.decode_observations(adapter.encode_observation(observation)[None])
    actual, expected = (spaces.flatten(space, value) for value in (decoded, observation))
    np.testing.assert_allclose(actual, expected, atol=1 / 255)


def test_space_adapter_makes_stacked_frames_channels():
    stack = np.zeros(IMAGE_STACK.shape, np.uint8)
    stack[2, 5, 7, 1] = 9
    image = SpaceAdapter(IMAGE_STACK, ACTIONS).encode_observation(stack).reshape(12, 10, 12)
    assert np.argwhere(image).tolist() == [[2 * 3 + 1, 5, 7]]


@pytest.mark.parametrize("space", [IMAGE_STACK, spaces.Tuple([ACTIONS, IMAGE])])
def test_flatten_nested_images_matches_gymnasium_flatten(space):
    adapter, observation = SpaceAdapter(space, ACTIONS, flatten_nested_images=True), space.sample()
    assert not adapter.spec.image_shapes
    assert (
        adapter.encode_observation(observation).tolist()
        == spaces.flatten(space, observation).tolist()
    )
