from pipeline.demo.catalogue import list_graphs


def test_at_scale_the_graphs_are_related_as_the_datasets_are():
    nlp, xla = (list_graphs(source, 1, 0) for source in ("nlp", "xla"))
    for graphs, tests, known in [(nlp, 17, 16), (xla, 8, 4)]:
        trained = {(graph.architecture, graph.nodes) for graph in graphs if graph.split == "train"}
        test_graphs = [graph for graph in graphs if graph.split == "test"]
        tested = [(graph.architecture, graph.nodes) in trained for graph in test_graphs]
        assert (len(tested), sum(tested)) == (tests, known)
    assert [graph.configs for graph in xla].count(20) == 5
    assert max(graph.configs for graph in nlp) == 100_040
