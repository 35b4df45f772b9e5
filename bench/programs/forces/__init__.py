"""Force fields. Forces are a gradient, so a training step differentiates twice."""
