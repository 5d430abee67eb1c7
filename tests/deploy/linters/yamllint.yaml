extends: default
ignore: [templates/]
rules:
  document-start: disable
  line-length: {max: 120}
  comments: {min-spaces-from-content: 1}
