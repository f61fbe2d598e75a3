"""llama.cpp's habits, as measured on build 9222."""
