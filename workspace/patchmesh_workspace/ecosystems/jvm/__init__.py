"""Java and the other languages of its virtual machine, built with Maven or Gradle."""
