"""Images and volumes: convolutions, pools and resampling."""
