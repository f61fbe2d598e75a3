deployments:
  it: {base_url: http://127.0.0.1:36651/v1, model: scripted-model, 
      served_context_window: 4000}
