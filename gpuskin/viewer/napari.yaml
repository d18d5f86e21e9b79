name: gpuskin
display_name: gpuskin
categories: [Annotation, Segmentation, IO]
contributions:
  commands:
    - id: gpuskin.reader
      python_name: gpuskin.viewer.readers:reader_for
      title: Open a stack, a result or a mosaic
    - id: gpuskin.sample
      python_name: gpuskin.viewer.readers:sample_stack
      title: Open a simulated RCM stack
    - id: gpuskin.junction
      python_name: gpuskin.viewer.widgets.junction:JunctionWidget
      title: Locate and correct the junction
    - id: gpuskin.lesion
      python_name: gpuskin.viewer.widgets.lesion:LesionWidget
      title: Correct lesions' masks
  readers:
    - command: gpuskin.reader
      accepts_directories: true
      filename_patterns: ["*.tif", "*.tiff", "*.dcm", "*.dicom"]
  sample_data:
    - command: gpuskin.sample
      key: stack
      display_name: Simulated RCM stack
  widgets:
    - command: gpuskin.junction
      display_name: Junction
    - command: gpuskin.lesion
      display_name: Lesion mask
