project: kubernetes-example
providers:
  kubernetes:             # in the current context and its namespace
    image: python:3.12
