"""The published models, written from their papers: TGraph, the dataset's baseline, and GST."""
