"""From a manifest to a package: plan, cache and execution."""
