"""From amplitudes to input spikes: conditioning and encoding."""
