"""What the experiments share: data sets, isolated timing, scoring and drawing."""
