"""Point forecasts and direction probabilities."""
