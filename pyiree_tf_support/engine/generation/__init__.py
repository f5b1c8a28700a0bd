"""Making up inputs that suit a model."""
