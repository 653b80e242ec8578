"""What notebooks see. Matplotlib, widgets and papermill are imported only when first used."""
