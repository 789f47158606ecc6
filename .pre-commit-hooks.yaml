- id: skyctl-validate
  name: skyctl validate
  description: Check every manifest of the project.
  language: python
  entry: skyctl
  # For a project in a subfolder, set `args: [-C, FOLDER, validate]`.
  args: [validate]
  # Manifests refer to each other, and removing one can break another, so the whole project is checked each time.
  pass_filenames: false
  always_run: true
