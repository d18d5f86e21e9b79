"""Writes confocal DICOM files, each with a patient's details that must go no further."""

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

CONFOCAL, TILED = "1.2.840.10008.5.1.4.1.1.77.1.8", "1.2.840.10008.5.1.4.1.1.77.1.9"
PRIVATE = {
    "PatientName": "Secret^Name",
    "PatientID": "SECRET-4711",
    "PatientBirthDate": "19370412",
    "InstitutionName": "Secret Clinic",
}


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save_dicom(path, frames, pixel_mm=(0.0005, 0.0005), step_mm=None, syntax=None, **attributes):
    """Save ``(frames, y, x)`` or ``(frames, y, x, 3)``."""
    dataset = item(SOPClassUID=CONFOCAL, SOPInstanceUID=generate_uid(), SeriesInstanceUID="1.2.3")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    photometric = "RGB" if frames.ndim == 4 else "MONOCHROME2"
    pixels = np.ascontiguousarray(frames if len(frames) > 1 else frames[0])
    dataset.set_pixel_data(pixels, photometric, 8 * frames.itemsize)
    measures = item(PixelSpacing=list(pixel_mm), SliceThickness=0.005)
    if step_mm:
        measures.SpacingBetweenSlices = step_mm
    dataset.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=[measures])]
    dataset.ImageAcquisitionDepth = None
    if syntax and syntax.is_deflated:
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    dataset.update(PRIVATE | attributes)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path
