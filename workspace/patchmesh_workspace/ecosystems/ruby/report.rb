# Preloaded into Ruby processes. It makes RSpec, Minitest and test-unit write each test's result
# into $PATCHMESH_REPORTS. It requires no library, since that could conflict with Bundler's choice.
module PatchmeshReport
  class << self
    # Removing the variable keeps the test runs that a test starts from being reported.
    def start
      folder = ENV.delete("PATCHMESH_REPORTS") or return
      @file = File.open(File.join(folder, "ruby-#{Process.pid}"), "ab")
      @file.sync = true
      write("patchmesh ruby results")
    end

    def write(*fields)
      @file&.write(fields.map { |field| field.to_s.b.tr("\t\r\n", " ")[0, 1000] }.join("\t") + "\n")
    end
  end

  module ForMinitest
    def start(*)
      PatchmeshReport.start
      super
    end

    def record(result)
      owner = result.respond_to?(:klass) ? result.klass : result.class.name
      status = result.skipped? ? "skipped" : result.passed? ? "passed" : "failed"
      # Specs are numbered by their position, which changes when one is added.
      name = result.name.sub(/\Atest_\d{4}_/, "")
      PatchmeshReport.write(status, "#{owner}::#{name}", *result.failures.first(3).map(&:message))
      super
    end

    def report(*)
      PatchmeshReport.write("finished")
      super
    end
  end

  module ForRSpec
    def start(*)
      PatchmeshReport.start
      super
    end

    def example_finished(example)
      result = example.execution_result
      file = example.metadata[:rerun_file_path].to_s.delete_prefix("./")
      status = result.status == :pending ? "skipped" : result.status
      PatchmeshReport.write(status, "#{file}::#{example.full_description}", result.exception&.message)
      super
    end

    def finish(*)
      PatchmeshReport.write("finished") unless RSpec.world.wants_to_quit
      super
    end
  end

  module ForTestUnit
    def run(*)
      PatchmeshReport.start
      faults = []
      add_listener(Test::Unit::TestResult::FAULT) { |fault| faults << fault }
      add_listener(Test::Unit::TestCase::FINISHED_OBJECT) do |test|
        labels = faults.map(&:label)
        status = (labels & %w[Pending Omission]).empty? ? "passed" : "skipped"
        status = "failed" unless (labels & %w[Failure Error]).empty?
        name = "#{test.class.name}::#{test.local_name}"
        PatchmeshReport.write(status, name, *faults.first(3).map(&:message))
        faults.clear
      end
      super.tap { PatchmeshReport.write("finished") }
    end
  end

  HOOKS = {
    "Minitest::CompositeReporter" => ForMinitest,
    "RSpec::Core::Reporter" => ForRSpec,
    "Test::Unit::UI::TestRunnerMediator" => ForTestUnit
  }.freeze

  if ENV["PATCHMESH_REPORTS"]
    name_of = Module.instance_method(:name)
    TracePoint.new(:end) do |point|
      hook = HOOKS[name_of.bind(point.self).call]
      point.self.prepend(hook) if hook
    end.enable
  end
end
