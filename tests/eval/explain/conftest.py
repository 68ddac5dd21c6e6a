import pytest


@pytest.fixture(scope="session")
def randomise():
    """Give a network new weights, with batch norm fitted to `images` so that its activations stay alive."""
    import torch

    def apply(network, images, seed=0):
        torch.manual_seed(seed)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_parameters()
                module.momentum = 1
            elif isinstance(module, torch.nn.Conv2d) and module is not getattr(
                network.model[-1].dfl, "conv", None
            ):
                module.reset_parameters()
        with torch.no_grad():
            network.train()(torch.from_numpy(images[..., ::-1].copy()).permute(0, 3, 1, 2) / 255)
        return network.eval()

    return apply
