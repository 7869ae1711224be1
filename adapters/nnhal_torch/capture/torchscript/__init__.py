"""TorchScript, which `torch.export` refuses: its graphs are interpreted while export traces."""
