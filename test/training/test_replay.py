import torch

from dspdh_ros.networks import catalogue
from dspdh_ros.training.feed import Batch
from dspdh_ros.training.loop import xyz_images
from dspdh_ros.training.replay import Replay

LAYOUT = catalogue.build("compact", 1).layout
RAYS, CPU = torch.from_numpy(LAYOUT.rays()), torch.device("cpu")


def frames(*depths):
    """Each has one reading, at its one keypoint."""
    z, count = torch.tensor(depths), len(depths)
    images = torch.zeros(count, 16, 24)
    images[:, 3, 5] = z
    corners, pixels = torch.tensor([[40, 10]] * count), torch.tensor([[[5.0, 3.0]]] * count)
    return Batch(images, corners, pixels, z[:, None], torch.ones(count, 1))


def test_a_window_gets_the_rays_of_its_place():
    depth = torch.rand(2, 16, 24)
    xyz = xyz_images(depth, torch.tensor([[0, 0], [40, 10]]), RAYS)
    assert torch.equal(xyz[1], RAYS[:, 10:26, 40:64] * depth[1])
    assert xyz.is_contiguous(memory_format=torch.channels_last)


def test_only_the_newest_frames_are_drawn():
    replay = Replay(3, CPU, None)
    replay.add(frames(1.0, 2.0))
    assert set(replay.draw(200).depth.ravel().tolist()) == {1, 2}
    replay.add(frames(3.0, 4.0))
    assert set(replay.draw(200).depth.ravel().tolist()) == {2, 3, 4}


def test_a_mirrored_frame_keeps_its_label_on_the_mirrored_point():
    replay = Replay(4, CPU, LAYOUT.camera)
    replay.add(frames(2.0))
    batch = replay.draw(2)
    xyz = xyz_images(batch.images, batch.corners, RAYS)
    mirrored, plain = (image[:, v, u] for image, (u, v) in zip(xyz, batch.pixels[:, 0].long(), strict=True))
    assert plain[2] == 2 and torch.allclose(mirrored, plain * torch.tensor([-1, 1, 1]))
