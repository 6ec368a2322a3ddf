"""Ruby projects that use Bundler."""
