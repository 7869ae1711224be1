"""From a module or an exported program to traced graphs, with the calls that they are valid for."""
