"""The files that users bring and take away: npz, protobuf, CSV, and the dataset's folders."""
