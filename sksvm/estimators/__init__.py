"""scikit-learn's surface: parameters, validation and fitted attributes."""
