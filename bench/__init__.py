"""fastpw beside stock PyTorch and the memory floor. `python -m bench --help` lists the options.

From a script:

    from bench.measure import measure
    from bench.suites import select

    for table in select(["published"], "^index_add .*zipf"):
        for case in table.cases:
            print(measure(case, interfaces=["ours"]))
"""
