use vlrig_models as _;
