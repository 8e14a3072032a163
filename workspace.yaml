load_from:
  - python_module:
      module_name: cc_dagster.definitions
      location_name: cc_dagster
