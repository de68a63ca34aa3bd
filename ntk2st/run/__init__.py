"""What a command does once its config is composed. Not a public interface."""
