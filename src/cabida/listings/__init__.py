"""The workbench: images, the queue and exports."""
