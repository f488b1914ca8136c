# The programs that ./dev compare --layers runs. Each layer brings its own rules.
file(GLOB rules CONFIGURE_DEPENDS *.cmake)
foreach(rule IN LISTS rules)
  include(${rule})
endforeach()
