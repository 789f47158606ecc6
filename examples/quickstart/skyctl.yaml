project: quickstart
