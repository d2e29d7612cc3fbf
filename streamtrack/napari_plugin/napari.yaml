name: streamtrack
display_name: streamtrack
categories: [Segmentation, Annotation, Measurement, IO]
contributions:
  commands:
    - id: streamtrack.reader
      title: Open a stack, or a result on its stack
      python_name: streamtrack.napari_plugin.reader:reader_for
    - id: streamtrack.dock
      title: Find, follow and measure objects
      python_name: streamtrack.napari_plugin.widgets.dock:Dock
  readers:
    - command: streamtrack.reader
      accepts_directories: true
      filename_patterns:
        ["*.zarr", "*.tif", "*.tiff", "*.btf", "*.nii", "*.nii.gz", "*.mrc", "*.rec", "*.map", "*.h5", "*.hdf5",
         "*.ims", "*.nrrd", "*.nhdr", "*.dcm", "*.nd2", "*.czi", "*.lif"]
  widgets:
    - command: streamtrack.dock
      display_name: Find, follow and measure
