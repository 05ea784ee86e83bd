"""What a person is shown of a selection: sentences, pictures, and one HTML page."""
