import pytest
import torch

from tests import task


def test_a_vessel_loads_weights_under_another_generations_names():
    source, vessel = task.make_policy(), task.make_vessel()
    own = {name: weight for name, weight in source.state_dict().items() if name.startswith(("actor.", "critic."))}
    vessel.load_state_dict({"policy": {f"_actor_critic.{name}": weight for name, weight in own.items()}})
    assert torch.equal(task.weights(vessel.policy), task.weights(source))


def test_a_file_for_another_network_is_named():
    torch.save({"other.weight": torch.zeros(1)}, "other.pth")
    with pytest.raises(RuntimeError, match=r"The weights in other\.pth do not fit this PPO"):
        task.make_policy(weight_file="other.pth")
