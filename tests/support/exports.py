from PIL import Image


def save_slices(folder, stack, first=0):
    """Write slices as a VivaScope does, with no spacing."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(stack, first):
        Image.fromarray(pixels).save(folder / f"v{index:07d}.bmp")
    return folder
