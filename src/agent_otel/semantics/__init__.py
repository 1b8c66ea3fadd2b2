"""Pure rules on which the recorder, the metrics and the readers must agree."""
