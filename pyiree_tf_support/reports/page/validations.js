// The view of validations: a row for each file and runtime.

// Returns a test as it is, or for a validation a like object for each file, with `file` set.
function splitByFile(test) {
  return [test];
}

function showValidations(files, opensItself, toggled) {}
